task: tickets
dataset_path: csv
dataset_kwargs:
  data_files:
    test: examples/labelled-tickets.csv  # from the folder in which the command runs
test_split: test
fewshot_split: test  # a row is never among its own examples
num_fewshot: 3
fewshot_config:
  sampler: first_n
output_type: multiple_choice
doc_to_text: "Ticket: {{text}}\nTeam:"
doc_to_choice: [billing, delivery, returns]
doc_to_target: label
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
