//! What a model is given to go on from, when it writes its own calibration text.

/// Each follows one of the [`OPENINGS`] or [`REQUESTS`].
pub(super) const SUBJECTS: [&str; 37] = [
    "the siege of a mountain town",
    "a blacksmith and her apprentice",
    "the life cycle of a marine snail",
    "a British rock band of the 1970s",
    "the French Revolution",
    "a hurricane that struck the coast in 1954",
    "a haunted lighthouse",
    "the chemistry of bread",
    "a Japanese role-playing game",
    "a battleship of the First World War",
    "a thief who bargains with a dragon",
    "the history of a railway line",
    "an American football season",
    "Jupiter's moons",
    "a medieval cathedral",
    "a quarrel between two innkeepers",
    "sorting a list in Python",
    "an actress and her films",
    "the rivers of South America",
    "a starship's damaged engine",
    "a Roman emperor",
    "compound interest",
    "a television episode",
    "the treatment of malaria",
    "a merchant's prices for swords and potions",
    "an election in India",
    "a species of bird",
    "a detective's last case",
    "a state highway",
    "prime numbers",
    "a Victorian poet",
    "growing vegetables",
    "the gods of ancient Egypt",
    "an Australian cricketer",
    "a treaty between two kingdoms",
    "how computers store numbers",
    "a journey across the desert",
];

/// The text before and after a subject, for the model to continue.
pub(super) const OPENINGS: [(&str, &str); 8] = [
    ("This encyclopedia article is about ", ".\n\n"),
    ("Chapter 7, which tells of ", "\n\n\""),
    ("Background\n\nMuch has been written about ", ". In"),
    ("News: a report on ", "\n\n"),
    ("A forum thread about ", "\n\nPosted by"),
    ("== History ==\n\nThe earliest records of ", ""),
    ("A script for a scene about ", ", with dialogue.\n\n"),
    ("Critical reception of a book on ", " was"),
];

/// The text before and after a subject, for the model to reply to.
pub(super) const REQUESTS: [(&str, &str); 9] = [
    ("Tell me about ", "."),
    ("Play a character in a game, and talk to me about ", ". Stay in character."),
    ("Write a short story about ", "."),
    ("Describe ", " as a JSON object with names, numbers and lists."),
    ("Give five facts about ", ", with dates and figures."),
    ("Háblame en español de esto: ", "."),
    ("Write a short program that has to do with ", "."),
    ("请用中文介绍：", "。"),
    ("Greetings, traveller! What rumours have you heard of ", "?"),
];

/// Every other conversation has one of these for its system turn.
pub(super) const PERSONAS: [&str; 5] = [
    "You are Mara, the blacksmith of a mining town. You are blunt, and you like a bargain.",
    "You are the computer of an old cargo ship. Answer the crew briefly.",
    "You are a historian who writes plain, exact prose.",
    "You are a guard at the city gate, and you trust nobody.",
    "You narrate an adventure. Say what the player sees, and what happens next.",
];
