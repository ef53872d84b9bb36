"""Pickling objects that hold a user's function, which may be a lambda or a closure."""

import pickle
from copy import deepcopy
from typing import Any

from fstlm.errors import Error, summary


class ByValue:
    """Wraps a value in an object's state. Unpickling or deep copying gives the value itself."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return deepcopy(self._value, memo)

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        import cloudpickle

        try:
            return pickle.loads, (cloudpickle.dumps(self._value),)
        except Exception as error:  # whatever the function refers to may refuse in any way
            raise Error(
                f"cannot pickle your function ({summary(error)}); define it at the top of a module "
                "that can be imported, or make the model where it is needed"
            ) from error
