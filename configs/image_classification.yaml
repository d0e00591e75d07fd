# The three likeliest ImageNet classes of each photograph. docs/tasks.md says where to get the model.
# A model without an inference.yml gives class numbers, unless `labels:` names a file with one label a line.
task: image_classification
model: ../models/PP-LCNetV2_base
input: ../data/photos
output: ../out/labels
settings:
  top_k: 3
