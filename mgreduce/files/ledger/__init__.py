"""What a state knows of the files that it has counted, so that it need not open them again."""
