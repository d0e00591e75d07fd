# Chinese text to words, with the segmentation model of Baidu's LAC (the `seg_model` folder of the `lac` package).
model: ../models/lac_seg
input: ../data/sentences
output: ../out/words
column: text
vocabulary: ../models/lac_seg/word.dic
labels: ../models/lac_seg/tag.dic
postprocess: steps/words.py:words
keep: [text]
