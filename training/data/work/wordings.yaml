# How the tasks are worded. In each list the last entry belongs to the test split alone, and the one before it
# to validation. The tasks are seeded, so changing a list changes them.

table:
  - Save the chart's figures as a table.
  - Turn this chart into a CSV file.
  - Copy every {label} and its {value} from the chart.
  - Extract the data of this chart, with the names as they are printed.
  - Make a table of the chart, with one row for each {label}.
  - I need the numbers behind this graph in a spreadsheet.
  - Transcribe the chart. Write each {label} as it is on the chart.
  - Read the figure and export its values.
  - List what the chart shows, row by row.
  - Put the data in this picture into a table.
  - Digitise the graph, keeping its labels.
  - Recover the table from which this chart was drawn.
summary:
  - Then save {first}, and {second}.
  - Also write down {first} and {second}.
  - In a second file, give {first} and {second}.
  - Summarise it with {first} and {second}.
  - After that, work out {first}, and {second}.
  - Report {first} and {second} as JSON.
  - Note {first} and {second} too.
  - Besides that, record {first} and {second}.
filter:
  - Save the chart's rows whose {value} is {bound}.
  - From this chart, keep only the entries that are {bound}.
  - Make a table of each {label} with a value of {bound}.
  - List the figures on the graph that are {bound}, with their names.
  - Extract the data, but only where it is {bound}.
  - Which items of the chart are {bound}? Save them as a table.
  - Read the chart and export only the values that are {bound}.
  - Pick out what is {bound} on this figure.
  - Tabulate those parts of the chart that come to {bound}.
receipt:
  - Save the receipt's {fields}.
  - Extract the {fields} from this receipt.
  - Read the {fields}, as printed, and save the result.
  - I need the {fields} of this bill in a file.
  - Write down the {fields} on the invoice.
  - Copy the {fields} from the scan.
  - Make a record of this purchase, with its {fields}.
  - Find the {fields} on the receipt and export them.
  - Note this sale's {fields} for the books.
  - File this receipt by its {fields}, exactly as they appear.
ledger:
  - Add this receipt to the rows of inputs/{book}, with its {fields}.
  - Append the receipt's {fields} to inputs/{book}, and save the new table.
  - inputs/{book} lacks this bill. Add a row with its {fields}.
  - Copy inputs/{book}, with one more row for this purchase.
  - Enter the {fields} of this invoice at the end of inputs/{book}.
  - Update inputs/{book} with the receipt. Keep the old rows.
  - Extend inputs/{book} by this sale's {fields}.
  - Book this receipt in inputs/{book}, below the entries that are there.
statistic:
  - 'Work out {what} of the {things}, and save it as {{"{key}": N}}.'
  - 'Save {what} of the {things} as {{"{key}": N}}.'
  - 'Read the table, and write {what} of the {things} in the form {{"{key}": N}}.'
  - 'Find {what} of all the {things}. The file should hold {{"{key}": N}}.'
  - 'What is {what} of the {things}? Store it as {{"{key}": N}}.'
  - 'Go through the {things}, and save {what} as {{"{key}": N}}.'
  - 'Give {what} of these {things} as {{"{key}": N}}.'
  - 'From the table, compute {what} of the {things}. Deliver it as {{"{key}": N}}.'
redact:
  - Hide the print on the {thing} under a solid box. Keep the photo's size.
  - Redact the text on the {thing}, and leave the rest as it is.
  - Paint over what is written on the {thing}. Change nothing else.
  - Black out the writing on the {thing}.
  - Cover the number on the {thing} with a box, and keep the size of the picture.
  - Put a solid box over the print of the {thing}, and change nothing else.
  - Mask the small print on the {thing}.
  - Make the text on the {thing} unreadable.
catalogue:
  - >-
    Copy the photos in inputs/{source} to the folder {folder}, each named by the word on its sign, in lower case,
    as in {folder}/{example}.jpg. List the copies in {index}.
  - Name each picture of inputs/{source} after the word that it shows, in lower case, and put the copies in {folder}. Index them in {index}.
  - File each photo in inputs/{source} under the word that is on its sign, like {folder}/{example}.jpg, and list them in {index}.
  - Make a folder {folder} with a copy of every image, called by its word in small letters. Keep a list in {index}.
  - Sort inputs/{source} into {folder}, by the lower-case word on each, and record that in {index}.
  - Each sign has a word. Copy its photo to {folder} under that word, and note it in {index}.
withdraw:
  - Remove the words in inputs/{listing} from the folder and the index. Write a line in {log} for each, with the word and its original.
  - Take the words that inputs/{listing} lists out of {folder} and {index}. Note each in {log}, with the name of its original.
  - inputs/{listing} names words to drop. Delete their copies and rows, and log each word and its file in {log}.
  - Take out whatever is in inputs/{listing}. For each, write the word and the name of its original in {log}.
  - Withdraw the entries in inputs/{listing}, and list them with their originals in {log}.
  - Strike the words of inputs/{listing} off, and tell in {log} which photo each was.

# Names of files, columns and keys. Training also makes some up, so that names are copied and not remembered.
chart_file: [chart, graph, figure, plot, survey, stats, slide, exhibit]
receipt_file: [receipt, bill, scan, invoice, slip, purchase, sale, docket]
photo_file: [photo, picture, image, shot, scene, snap, view]
folder: [photos, scans, signs, orders, cards, pictures, images, receipts, batch, paperwork]
output: [data, table, values, out, results, summary, report, totals, rows, export, index, sheet, findings]
second_output: [summary, stats, total, overview, result, facts, info, notes, brief, digest]
label: [label, name, category, country, month, item, group, year, answer, region, key, segment]
value: [value, share, count, amount, percent, number, sales, users, figure, score, level, quantity]
total: [total, amount, paid, cost, price, total_amount, sum, due, spent, charged]
date: [date, day, when, issued, purchase_date, invoice_date, dated, sold_on]

# Every split has all of these, since a word's meaning cannot be guessed from the other words.
terms:
  sum_key: [total, sum, overall, grand_total, all, total_value, together, combined]
  mean_key: [mean, average, avg, typical, mean_value]
  max_key: ["best_{label}", "top_{label}", highest, largest, top, most, maximum, first]
  min_key: ["worst_{label}", "last_{label}", lowest, smallest, bottom, least, minimum, last]
  sum: [the total, the sum, the grand total, the overall sum, the combined amount]
  mean: [the mean, the average, the average value, the mean figure, the arithmetic mean]
  max: [the largest, the highest, the biggest, the maximum, the greatest]
  min: [the smallest, the lowest, the minimum, the least]
  max_label: ["the {label} with the most {value}", "the highest {label}", "the name of the largest", "which {label} is the top one", "the biggest {label}", "the {label} with the greatest {value}"]
  min_label: ["the {label} with the least {value}", "the lowest {label}", "the name of the smallest", "which {label} is the bottom one", "the smallest {label}", "the {label} with the lowest {value}"]
  at_least: ["at least {limit}", "{limit} or more", "no less than {limit}", "{limit} or above", "{limit} and up", "{limit} or higher"]
  at_most: ["at most {limit}", "{limit} or less", "no more than {limit}", "{limit} or below", "{limit} and under", "{limit} or lower"]
