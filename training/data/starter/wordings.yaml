# The starter's questions. The tables are seeded, so changing a list's length or order changes them.

# Questions about a receipt's fields. Those of validation and test are never trained on.
fields:
  total:
    train:
      - What is the total?
      - What is the total amount?
      - How much is the total?
      - Total?
      - What is the total on this receipt?
      - How much did it cost in all?
      - What did I pay?
      - What is the grand total?
      - Read the total.
      - What is the amount due?
      - How much was spent?
      - Tell me the final amount of this bill.
      - What's the total price?
      - Extract the total.
      - How much was the customer charged?
      - What is the total amount paid?
    validation:
      - Give the amount payable.
      - What was the overall cost?
    test:
      - What does this bill come to?
      - Which sum had to be paid in total?
      - State the receipt's total.
  date:
    train:
      - What is the date?
      - What is the date on this receipt?
      - When was this bought?
      - Date?
      - When was it issued?
      - Read the date.
      - What date is printed here?
      - Extract the date.
      - What is the date of the purchase?
      - On what day was this paid?
      - What's the invoice date?
      - Tell me the transaction date.
      - When is this bill from?
    validation:
      - Give the day of the sale.
      - Which date is shown?
    test:
      - On which date was this receipt made out?
      - When did the sale take place?
      - State the bill's date.
  company:
    train:
      - What is the name of the shop?
      - Which store is this from?
      - What is the company name?
      - Who issued this receipt?
      - Where was this bought?
      - What is the merchant's name?
      - Shop name?
      - Read the name of the business.
      - Who is the vendor?
      - What is the store called?
      - Extract the seller's name.
      - What company is on this bill?
    validation:
      - Give the retailer.
      - Which business printed this?
    test:
      - From which shop does this receipt come?
      - Name the firm that made the sale.
      - State the store's name.
  address:
    train:
      - What is the address?
      - What is the shop's address?
      - Read the address.
      - Where is the store located?

# A few fixed questions are learnt by heart, so most are put together from these parts.
field_names:
  total: [total, total amount, total cost, total price, total charge, total due, total sum, sum,
          final amount, final price, final total, full amount, full cost, grand total, net total,
          amount paid, amount to pay, amount owed, amount charged, sum paid, sum to pay, cost,
          overall amount, overall price, bill amount, total payable, total spent, bottom line]
  date: [date, date, day, purchase date, sale date, date of issue, date of payment, receipt date,
         day of purchase, billing date, transaction date, printed date, date of the visit, order date]
  company: [shop, store, company, business, seller, vendor, merchant, retailer, issuer, supplier, shop name,
            store name, company name, business name, seller's name, name of the company, name of the store,
            name of the restaurant, trading name, name of the outlet, establishment]
templates:
  - What is the {name}{on}?
  - What's the {name}{on}?
  - What was the {name}{on}?
  - Tell me the {name}{on}.
  - Give the {name}{on}.
  - Give me the {name}{on}.
  - Find the {name}{on}.
  - Read the {name}{on}.
  - Report the {name}{on}.
  - Identify the {name}{on}.
  - Write down the {name}{on}.
  - Which {name} is given{on}?
  - I need the {name}{on}.
  - Can you see the {name}{on}?
  - Please extract the {name}{on}.
  - The {name}{on}?
  - What is this {paper}'s {name}?
  - What {name} does the {paper} show?
  - Look up the {paper}'s {name}.
sentences:
  total:
    - How much is this {paper}?
    - How much is the {paper} for?
    - How much do I owe?
    - How much was paid?
    - How much money was spent in all?
    - What does the {paper} add up to?
    - What did everything cost?
    - How much did the customer have to pay?
    - What was charged altogether?
    - How expensive was the purchase?
  date:
    - When was this {paper} printed?
    - When was the purchase made?
    - On what date was the {paper} issued?
    - What day is this {paper} from?
    - When did I buy this?
    - When was it paid?
    - How is the {paper} dated?
    - On which day did this happen?
    - When did the customer visit?
  company:
    - Who printed this {paper}?
    - Which company issued the {paper}?
    - Where is this {paper} from?
    - Who sold these things?
    - Where did I shop?
    - Who was paid?
    - At which store was this bought?
    - What business does the {paper} belong to?
    - Whose {paper} is this?
    - Name the seller.
papers: [receipt, receipt, bill, invoice, slip, document]

# Questions about any named value, and values that no receipt or form holds.
named_field:
  - What is the {key}?
  - What is the {key} on this document?
  - Read the {key}.
  - Tell me the {key}.
  - What {key} is given?
  - Which {key} is mentioned?
  - What is written after {key}?
  - Find the {key}.
absent_from_paper: [flight number, patient's blood type, licence plate, passport number, wind speed]

# Questions about street photos. The tests are never trained on.
sign:
  - What does the sign say?
  - What is written on the sign?
  - What text is in the image?
  - Read the sign.
  - What is the biggest text in the photo?
  - What name is shown?
  - What does it say?
  - What is written here?
  - What words can you read?
  - What is the name on the shop front?
  - Which brand name is visible?
at_place:
  - What is written at the {place}?
  - What does the text at the {place} say?
  - Read the word at the {place}.
  - Which word is in the {place} of the image?
  - What does the sign at the {place} say?
next_word:
  - What word follows "{word}"?
  - What is written after "{word}"?
  - Which word is next to "{word}"?
# Questions about one word of a street photo, for RL and for measuring.
streets:
  largest:
    train:
      - What is the biggest word in the photo?
      - Which word has the tallest letters?
      - Read the largest word.
      - Name the most prominent word here.
      - Of all the words in this picture, which is the largest?
      - Which word stands out most by its size?
    validation: What word is written in the biggest letters?
    test: Which word is printed largest in this photo?
  place:
    train:
      - Read the word at the {place}.
      - Which word is in the {place} of the image?
      - Name a word from the {place} of the picture.
      - Look at the {place}. What word can you read there?
      - Find a word at the {place} of the photo.
      - Write down one of the words at the {place}.
    validation: Tell me a word that is shown at the {place} of the scene.
    test: Give one word that appears at the {place} of this photo.
  next:
    train:
      - What word follows "{word}"?
      - What is written after "{word}"?
      - Read the word to the right of "{word}".
      - Find "{word}" in the picture. What is the next word?
      - Which word is printed after "{word}"?
    validation: After "{word}", which word is next on the sign?
    test: Which word comes right after "{word}" in this photo?

# Of these, only the choice to look closely is learnt, so they need no answer. `sign` is asked with `about_text`.
about_text:
  - What is the brand?
  - What is the price?
  - What does the label say?
  - What is the title?
  - What number is shown?
  - What is the product called?
  - What flavour is written on it?
  - What year is shown?
  - Who is the author?
  - What is the phone number?
  - What is the street name?
  - Transcribe the text.
  - What is the website?
  - What is the licence plate number?
  - What time does it show?
  - What is the first line?
  - How much does it cost?
  - What is the heading?
  - What percentage is given?
  - What is the expiry date?
  - What is printed on the box?
  - What is the name of this store?
  - What letters are on it?
  - What is the weight?
about_paper:
  - What is the title?
  - Who is it addressed to?
  - Who signed it?
  - What is the page number?
  - What is the phone number?
  - What is the first item?
  - How many items are listed?
  - What is the tax?
  - What is the last line?
  - What kind of document is this?
  - What time is given?
  - What is the subtotal?
  - What is the most expensive item?
  - How was it paid?
  - What is the second heading?
  - Transcribe the text.
  - How much change was given?
  - What is the price of the first item?
  - Which city is mentioned?
  - What is the document number?
  - What is the subject?
  - What value is in the first row of the table?

endings: [" Answer briefly.", " Give a very short answer.", " Answer with a single word or phrase.",
          " Thanks."]
