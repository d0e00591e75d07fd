# A BERT or ERNIE classifier exported with paddle.jit.save. Needs: pip install 'batchinfer[tokenizers]'
model: ../models/classifier
input: ../data/sentences
output: ../out/classes
column: text
tokenizer: ../models/classifier/tokenizer.json
labels: ../models/classifier/labels.txt
settings:
  max_length: 512
