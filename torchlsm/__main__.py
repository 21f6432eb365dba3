"""``python -m torchlsm`` is the ``torchlsm`` command."""

from torchlsm.cli import main

if __name__ == "__main__":
    main()
