"""What an expert would write without batchinfer. These run in an environment of their own."""
