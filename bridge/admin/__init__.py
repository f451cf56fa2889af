"""What the operators' commands do. Each gives plain values, which `bridge.cli` prints."""
