"""Export of a model as one C99 header: its data as constants, and the C code in `templates/`."""
