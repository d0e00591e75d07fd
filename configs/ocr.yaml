# Scans, photographs and PDFs to text, with a row for each page. docs/tasks.md says where to get the models.
task: ocr
model:
  det: ../models/PP-OCRv5_mobile_det
  rec: ../models/PP-OCRv5_mobile_rec
  # cls: ../models/PP-LCNet_x0_25_textline_ori  # For pages that may be upside down.
input: ../data/pages
output: ../out/pages
settings:
  limit_side_len: 960  # Raise it for very small print.
