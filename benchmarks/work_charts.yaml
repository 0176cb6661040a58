# The values that are printed on 18 charts of ChartQA's test split (Masry et al.), by file. They are model-labelled.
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
OECD_BUILT-UP_AREA_MNE_SLV_YEM_000001: {Yemen: 6, El Salvador: 62, Montenegro: 190}
two_col_60750: {Decreased: 30, No impact: 35, Increased: 35}
two_col_63634: {Monolith: 55937, Monolith brick: 55157, Panel: 49976, Block: 48158, Brick: 37392}
two_col_62073: {2016/17: 537689, 2017/18: 522059, 2018/19: 519462, 2019/20*: 509473}
"26535003011580": {Morocco: 7.19, Portugal: 6.85, Saint Lucia: 6.2}
two_col_5319: {Mercadona: 24.7, Carrefour: 8.6, Lidl: 6.3, Grupo Dia: 5.5, Grupo Eroski: 4.8, Grupo Auchan (Alcampo): 3.3}
"3728": {Fewer: 29, About the same: 11, More: 13, None at all (VOL): 16, Don't know: 30}
"85705593003015": {Greenland: 4.52, Mauritania: 4.15, Indonesia: 2.88, Ireland: 2.33}
"OECD_BENEFITS_IN_UNEMPLOYMENT,_SHARE_OF_PREVIOUS_INCOME_BGR_IRL_ISR_LUX_MLT_000003":
  {Bulgaria: 15, Israel: 25, Ireland: 39, Malta: 48, Luxembourg: 57}
