# The objects in each photograph. The task, steps and labels come from the yml in the model's folder.
# docs/tasks.md says where to get the model.
model: ../models/PicoDet-S
input: ../data/photos
output: ../out/objects
settings:
  threshold: 0.5
