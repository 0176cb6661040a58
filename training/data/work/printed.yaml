# What the drawn charts say. A repeated entry is drawn more often.
places: [Afghanistan, Algeria, Angola, Argentina, Armenia, Australia, Austria, Bangladesh, Belgium, Benin, Bolivia,
         Botswana, Brazil, Burkina Faso, Cambodia, Canada, Chad, Chile, China, Colombia, Costa Rica, Croatia, Cuba,
         Cyprus, Denmark, Dominican Republic, Ecuador, Egypt, Estonia, Ethiopia, Fiji, Finland, France, Gabon,
         Georgia, Germany, Ghana, Greece, Guinea-Bissau, Haiti, Honduras, Hong Kong, Hungary, Iceland, India, Iran,
         Jamaica, Japan, Jordan, Kazakhstan, Kenya, Kuwait, Laos, Latvia, Lebanon, Libya, Madagascar, Malaysia, Mali,
         Mexico, Moldova, Mongolia, Namibia, Nepal, Netherlands, New Zealand, Niger, North America, "Norway", Oman,
         Pakistan, Panama, Papua New Guinea, Peru, Philippines, Qatar, Romania, Rwanda, Saudi Arabia, Senegal, Serbia,
         Sierra Leone, Singapore, South Africa, South Korea, Spain, Sri Lanka, Sweden, Switzerland, Tanzania, Thailand,
         Togo, Trinidad and Tobago, Tunisia, Uganda, Ukraine, United States, Uruguay, Vietnam, World, Zambia]
answers: [Agree, Disagree, Not sure, Strongly agree, Somewhat disagree, Neutral, No answer, Never, Often, Sometimes,
          "Yes", "No", Maybe, Very likely, Not at all, Once a week, Too much, Too little, About right, Better, Worse,
          Can't say, Refused, Other, Favor, Oppose, Good thing, Bad thing, Both equally, Neither, Men, Women, 18-24,
          25-34, 35 to 44 years, 65 and older, Under 18]
sectors: [Retail, Energy, Health care, Farming, Finance, Public transport, Education, Tourism, Housing, Media, Others,
          Food and drink, Oil & gas, Real estate, Mobile phones, Online sales, Road freight, Rail, Natural gas, Coal,
          Solar, Wind power, Clothing, Toys/games, Software, Insurance, Chemicals, Public sector, Small firms]
months: [Jan, Feb, Mar, Apr, May, Jun, Jul, Aug, Sep, Oct, Nov, Dec]
measures: [Share of respondents, Revenue, Number of users, Growth rate, Average price, Population, Emissions, Output]
units: ["{}", "{}", "{}", "{}%", "{}%", "{}%", "{}%", "${}", "{} t", "{} kg", "{} years", "{}% (2015)"]
fonts: [DejaVu Sans, DejaVu Sans, DejaVu Sans, DejaVu Serif, STIXGeneral]
