"""Importing this module registers a back end with lm-evaluation-harness, as `fstlm`.

`python -m fstlm.harness` is the harness's own command line, with the back end registered.
"""

import sys

try:
    # The harness registers its own back ends only if it finds none registered.
    import lm_eval.models  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "lm_eval":
        raise
    _ADVICE = "fstlm.harness needs lm-evaluation-harness; get it with: pip install lm_eval"
    if __name__ == "__main__":
        sys.exit(_ADVICE)
    raise ModuleNotFoundError(_ADVICE, name=error.name) from None

from lm_eval.api.registry import register_model

from fstlm.errors import Error
from fstlm.integrations.lm_eval import HarnessModel

__all__ = ["HarnessModel"]


def _main() -> None:
    from lm_eval.__main__ import cli_evaluate

    try:
        cli_evaluate()
    except Error as error:
        sys.exit(f"fstlm: {error}")


register_model("fstlm")(HarnessModel)

if __name__ == "__main__":
    _main()
