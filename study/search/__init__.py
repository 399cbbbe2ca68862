"""Which trials a study runs, and which stop early. It starts no process and prints nothing."""
