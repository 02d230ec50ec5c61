"""The error for a launch that a capture leaves out, and the reason that any error gives."""

from ktui.core.errors import InputError
from ktui.frontends.protocol import Reason

CANNOT_BE_SAVED = "cannot be saved"
NOT_NAMED = "not named by --kernel"


class Refusal(InputError):
    """A launch cannot be saved. `label` and `text` are those of a `Reason`."""

    def __init__(self, label: str, text: str) -> None:
        super().__init__(text)
        self.label = label


def reason_for(error: Exception) -> Reason:
    """Why a launch is left out, given the error that saving it raised."""
    if isinstance(error, Refusal):
        return Reason(error.label, str(error))
    if isinstance(error, InputError):
        return Reason(CANNOT_BE_SAVED, str(error))
    return Reason(CANNOT_BE_SAVED, f"Saving it failed ({type(error).__name__}: {error}).")
