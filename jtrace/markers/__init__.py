"""What a traced program uses. It loads at `import jtrace`, so it imports nothing heavy."""
