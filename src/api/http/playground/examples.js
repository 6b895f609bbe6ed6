// The places are made up, so that only the context can support an answer.
export const examples = [
  {
    name: "English",
    language: "en",
    context: "The Corvin Observatory stands on a ridge above the town of Marlow. It was completed in 1931, and its main telescope has a mirror of 91 centimetres. About 14,000 people visit each year.",
    question: "Tell me about the observatory.",
    answer: "The Corvin Observatory stands on a ridge above Marlow. It was completed in 1947, and about 14,000 people visit each year. Its main telescope has a mirror of 91 centimetres. It also houses a famous collection of meteorites from Antarctica.",
  },
  {
    name: "Deutsch",
    language: "de",
    context: "Die Talbahn ist 58 Kilometer lang und wurde 1912 eröffnet. Sie verbindet Aurach mit Sellin und hat elf Haltestellen.",
    question: "Was weißt du über die Talbahn?",
    answer: "Die Talbahn verbindet Aurach mit Sellin. Sie ist 85 Kilometer lang und hat elf Haltestellen. Eröffnet wurde sie 1912.",
  },
  {
    name: "Español",
    language: "es",
    context: "La biblioteca de Valmar abrió en 1987. Guarda 42.000 libros y cierra los lunes.",
    question: "¿Qué sabes de la biblioteca?",
    answer: "La biblioteca de Valmar abrió en 1987. Guarda 75.000 libros y cierra los lunes. Fue diseñada por un arquitecto de Lisboa.",
  },
  {
    name: "Français",
    language: "fr",
    context: "Le phare de Kerlan mesure 47 mètres. Il a été construit en 1864 et se visite de mai à septembre.",
    question: "Parle-moi du phare.",
    answer: "Le phare de Kerlan mesure 47 mètres. Il a été construit en 1902. Il se visite de mai à septembre.",
  },
  {
    name: "中文",
    language: "zh",
    context: "青川大桥全长1500米，于2009年建成通车，共有六条车道。",
    question: "介绍一下青川大桥。",
    answer: "青川大桥全长1500米。它于2015年建成通车。大桥共有六条车道。",
  },
  {
    name: "العربية",
    language: "ar",
    context: "افتتح متحف الوادي عام 1975. يضم المتحف 3000 قطعة أثرية.",
    question: "ماذا تعرف عن المتحف؟",
    answer: "افتتح متحف الوادي عام 1998. يضم المتحف 3000 قطعة أثرية.",
  },
];
