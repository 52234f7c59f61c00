"""The one error that commands show to the user as a single line."""


class InputError(Exception):
    """User-supplied input is invalid. The message names the cause.

    `code` identifies the cause for programs, and `details` holds its JSON-serialisable values.
    `fix` is a sentence that says what to do; `str()` appends it to `message`.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        fix: str | None = None,
        details: dict[str, object] | None = None,
    ) -> None:
        super().__init__(f"{message}. {fix}" if fix else message)
        self.message, self.code, self.fix, self.details = message, code, fix, details or {}
