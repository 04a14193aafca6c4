from typing import Any

VERSION: str

class Error(ValueError): ...

def __getattr__(name: str) -> Any: ...
