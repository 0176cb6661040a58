# The values that are printed on 9 charts of ChartQA's test split (Masry et al.), by file. They are model-labelled.
# The charts were drawn at random from the 48 at hand that are bars or a pie, with one series of at most 8 values,
# all printed in full. They are for measuring only.
"10715": {Equally close ties (VOL): 21, Strong ties with Russia: 15, Don't know: 7, Strong ties with U.S.: 57}
two_col_102435: {"Yes": 41.5, "No": 44.5, Don't know: 13.9}
two_col_21898: {Flanders: 50.4, Wallonia: 36.6, Brussels: 13}
"01499440003158": {Slovenia: 1, Albania: 0.96, Cameroon: 0.79, Low income: 0.71}
"75128429008407": {Palestine: 37.3, El Salvador: 36.51, Reunion: 23.49, South Sudan: 8.87}
"92809156000331": {Czechia: 100, Luxembourg: 100, Poland: 100, Turkey: 100, United Kingdom: 100}
"5831": {STEM: 52, Other non-STEM: 20, "Social services, legal, education": 11, "Management, business, finance": 17}
"40414580016324": {Mauritius: 97, Bhutan: 95, Italy: 95, Eswatini: 90}
"33979578000285": {Eggs: 25, Whole Milk: 24, Poultry: 19.6, Pork: 8.5, Lamb/mutton: 6.3, Beef: 3.8}
