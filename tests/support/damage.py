"""Puts a checkpoint through everything that parses it, for the damage tests and the fuzzer."""

import json
from contextlib import suppress
from unittest.mock import patch

from ckptlens.checkpoint import CkptlensError, open_checkpoint
from ckptlens.checkpoint._documents.listing import checkpoint_document
from ckptlens.checkpoint._model.metadata import to_json
from ckptlens.checkpoint._support import errors

_MAX_VARIABLES = 40
_MAX_ELEMENTS = 1 << 20

without_safety_net = patch.object(errors, "_LIKELY_BUGS", ())
"""Lets a TypeError or the like escape, where users would be told that the file is corrupt."""


@without_safety_net
def exercise(path):
    """Returns the values that could be read. Any exception that escapes is a bug."""
    values = {}
    with suppress(CkptlensError), open_checkpoint(path, partial=True) as checkpoint:
        with suppress(CkptlensError):
            json.dumps(checkpoint_document(checkpoint), allow_nan=False)
            json.dumps(to_json(checkpoint.metadata, expand=True), allow_nan=False)
        for variable in checkpoint.select()[:_MAX_VARIABLES]:
            with suppress(CkptlensError):
                corner = variable[(*(slice(None, -3, -1) for _ in variable.shape[:8]), ...)]
                assert corner.ndim == variable.ndim
                if variable.size <= _MAX_ELEMENTS:
                    values[variable.name] = whole = variable.read()
                    assert whole.shape == variable.shape
                    variable._verify()
        for check in checkpoint._listing.checks:
            with suppress(CkptlensError):
                check.run()
    return values
