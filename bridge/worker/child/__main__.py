"""Where a child process starts."""

from bridge.lean_imports import skip_unused_parts

if __name__ == "__main__":
    skip_unused_parts()
    from bridge.worker.child.main import main

    main()
