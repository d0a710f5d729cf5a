from . import _run_and_exit

_run_and_exit()
