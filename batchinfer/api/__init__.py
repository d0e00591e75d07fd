"""The functions that `batchinfer` exports."""
