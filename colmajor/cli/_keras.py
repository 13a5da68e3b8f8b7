from colmajor.cli._types import Commands


def add_commands(commands: Commands) -> None:
    pass
