"""The `segcast` command."""

import os
import signal


def main(arguments: list[str] | None = None) -> None:
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))  # Until the command line is imported and sets its own.
    from segcast import cli

    cli.main(arguments)


if __name__ == "__main__":
    main()
