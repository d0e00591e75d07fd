"""Print a few rows of the demo's output folder, and the accuracy over all of them."""

import sys

import pyarrow.compute as pc
import pyarrow.parquet as pq

if __name__ == "__main__":
    table = pq.read_table(sys.argv[1])
    print("   id  label  digit  confidence")
    for row in table.slice(0, 8).to_pylist():
        print(f"{row['id']:5}  {row['label']:5}  {row['digit']:5}  {row['confidence']:10.4f}")
    right = pc.sum(pc.equal(table["digit"], table["label"])).as_py()
    print(f"Accuracy: {right / len(table):.1%} ({right} of {len(table)} digits that the model never saw)")
