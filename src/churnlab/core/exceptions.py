"""The exception for invalid input."""


class ChurnlabError(ValueError):
    """Invalid input. The message gives the cause and the remedy.

    Attributes
    ----------
    code : str
        A stable name for the kind of error, such as "unknown-column". Messages may be reworded; codes are not.
    """

    def __init__(self, message: str, code: str = "error") -> None:
        super().__init__(message)
        self.code = code
