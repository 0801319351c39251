"""Why a server does not start, and why it refuses a request. Each image spells these in its own way."""

from http import HTTPStatus

from pydantic import ValidationError


class FlagError(Exception):
    """vLLM's parser of flags would refuse the settings."""


class RequestError(Exception):
    """A refused request, with the status and the type that vLLM gives it."""

    def __init__(
        self, message: str, param: str | None = None, status: int = 400, kind: str = "BadRequestError"
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.status = status
        self.kind = kind

    def document(self) -> dict[str, object]:
        return {
            "error": {"message": self.message, "type": self.kind, "param": self.param, "code": self.status}
        }


def not_found(message: str, param: str | None = None) -> RequestError:
    return RequestError(message, param, 404, "NotFoundError")


def internal(cause: object) -> RequestError:
    return RequestError(str(cause), None, 500, "InternalServerError")


def by_status(status: int, message: str = "") -> RequestError:
    """For a fault that the web server finds, before the engine sees the request."""
    phrase = HTTPStatus(status).phrase
    return RequestError(message or phrase, None, status, phrase)


def not_here(what: str) -> RequestError:
    """For what the real image can do, and the stand-in cannot."""
    message = f"The local service does not implement {what}. Leave that out here, or run the image itself."
    return RequestError(message, None, 501, "NotImplementedError")


def faults_in(error: ValidationError) -> str:
    """Without the values, which may be a user's private text."""
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])
