"""The command line. Commands import their heavy parts when they run, so that --help is quick."""

from fastmlp.cli.app import main

__all__ = ["main"]
