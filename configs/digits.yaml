# The demo: `make demo` writes the input, runs this job and shows the results.
model: digits/model
input: digits/data
output: ../out/digits
feed:
  pixels: pixels
fetch:
  fetch_name_0: digit
  fetch_name_1: confidence
keep: [id, label]
