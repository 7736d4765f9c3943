text: "grüße 🚣 <&>"
nested: {list: [1, 2.5, true]}
