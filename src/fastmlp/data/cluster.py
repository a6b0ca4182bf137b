"""Dask clients, tasks and collections. Dask is imported only when it is already in use."""

import concurrent.futures
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60  # How long a cluster may have no worker.
POLL_INTERVAL_SECONDS = 1

_WARNING_FILTER_LOCK = threading.Lock()  # The threads of an ensemble share the warning filters.


def is_dask_collection(values: object) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(values)


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[Client]:
    """Make a client of the scheduler at `address` the default client within the context.

    Raise OSError if no scheduler answers within `CONNECT_TIMEOUT_SECONDS`.
    """
    import asyncio

    try:
        from distributed import Client, Security, connect
    except ModuleNotFoundError as error:
        raise ImportError("A cluster needs the dask extra: pip install 'fastmlp[dask]'") from error

    async def perform_handshake() -> None:
        await (await connect(address, **Security().get_connection_args("client"))).close()

    try:
        # Client's own timeout does not cover the handshake, so a silent port would block it.
        asyncio.run(asyncio.wait_for(perform_handshake(), CONNECT_TIMEOUT_SECONDS))
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except OSError as error:
        raise OSError(
            f"No Dask scheduler answers at {address} within {CONNECT_TIMEOUT_SECONDS} s. "
            "Check the address."
        ) from error
    with client:
        yield client


def find_client() -> Client | None:
    """Return the default `distributed.Client`, or None if there is none."""
    with suppress(ImportError, ValueError):
        from distributed import get_client

        return get_client()
    return None


def wait_for_worker(client: Client) -> None:
    """Return once the cluster has a worker. Raise TimeoutError after `WORKER_TIMEOUT_SECONDS`."""
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise TimeoutError(
            f"The Dask cluster has had no worker for {WORKER_TIMEOUT_SECONDS} s. Start one."
        ) from error


def submit_task(
    client: Client, function: Callable[..., Any], *arguments: Any, **options: Any
) -> Future[Any]:
    """Submit `function(*arguments)`. `options` are those of `Client.submit`."""
    with _WARNING_FILTER_LOCK, warnings.catch_warnings():
        # Dask advises scattering large arguments, but scattered data is lost with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(function, *arguments, pure=False, **options)


def gather_results(client: Client, futures: Sequence[Future[Any]]) -> list[Any]:
    """Return the results of `futures`. Raise TimeoutError if the cluster loses every worker."""
    import asyncio

    # `Client.gather` has no timeout, so it runs on the client's event loop while this one polls.
    gathering = client.gather(futures, asynchronous=True)
    results = asyncio.run_coroutine_threadsafe(gathering, cast(Any, client.loop).asyncio_loop)
    try:
        while not concurrent.futures.wait([results], POLL_INTERVAL_SECONDS).done:
            wait_for_worker(client)
        return results.result()
    finally:
        results.cancel()


def persist_together(*values: Any) -> Sequence[Any]:
    """Evaluate the Dask collections among `values` in one graph, so that their rows stay aligned.

    A sort or a merge orders its rows differently each time that it is evaluated.
    """
    if sum(map(is_dask_collection, values)) < 2:
        return values
    from dask.base import persist

    # Frames are lowered without optimization: pushing each one's filters and column projections
    # through a shared sort would give each a sort of its own.
    collections = {i: x for i, x in enumerate(values) if is_dask_collection(x)}
    frames = {i: x for i, x in collections.items() if hasattr(type(x), "divisions")}
    collections |= {i: frame.to_delayed(optimize_graph=False) for i, frame in frames.items()}
    [persisted] = persist(collections, optimize_graph=False)
    for i, frame in frames.items():
        import dask.dataframe as dd

        persisted[i] = dd.from_delayed(persisted[i], frame._meta, verify_meta=False)
    return [persisted.get(i, value) for i, value in enumerate(values)]


def compute_together(*values: Any) -> Sequence[Any]:
    """Return `values` with the Dask collections among them loaded into memory, still aligned."""
    if "dask" not in sys.modules or not any(map(is_dask_collection, values)):
        return values
    return [_compute_collection(value) for value in persist_together(*values)]


def _compute_collection(value: Any) -> Any:
    if not is_dask_collection(value):
        return value
    client = find_client()
    return gather_results(client, [client.compute(value)])[0] if client else value.compute()


def get_partitions(X: Any) -> list[Any]:
    """Return the row partitions of a Dask array or frame, as `Delayed` objects."""
    if X.ndim != 2:
        raise ValueError(f"A Dask X needs rows and columns, but it has {X.ndim} dimension(s).")
    return list(X.rechunk({1: -1}).to_delayed()[:, 0] if hasattr(X, "chunks") else X.to_delayed())
