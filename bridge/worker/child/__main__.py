"""Where a child process starts."""

from bridge.lean_imports import import_lean

if __name__ == "__main__":
    import_lean("httpx")
    from bridge.worker.child.main import main

    main()
