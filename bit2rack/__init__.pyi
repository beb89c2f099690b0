from .common.errors import InputError as InputError
