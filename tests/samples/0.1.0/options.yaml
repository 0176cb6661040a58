profile: profile
tools: [search, image_search, visit]
image-search: serpapi
cache: cache
replay: true
