//! Emberfall: about a thousand tokens of world, and two hundred for each of ten trades.

pub(crate) struct Trade {
    pub(crate) title: &'static str,
    pub(crate) names: [&'static str; 5],
    workplace: &'static str,
    wares: &'static str,
    worry: &'static str,
}

const fn trade(title: &'static str, names: [&'static str; 5], [workplace, wares, worry]: [&'static str; 3]) -> Trade {
    Trade { title, names, workplace, wares, worry }
}

#[rustfmt::skip]
pub(crate) const TRADES: [Trade; 10] = [
    trade("smith", ["Mara", "Doran", "Hilde", "Osk", "Bryn"], ["the forge by the east gate", "swords, nails and horseshoes", "the iron has come up brittle since the spring"]),
    trade("miner", ["Tobin", "Greta", "Ulf", "Sella", "Corm"], ["the deep shafts under the mountain", "iron ore, copper and glowing emberstone", "something knocks behind the wall of the ninth gallery"]),
    trade("baker", ["Wenna", "Pell", "Ida", "Rolf", "Nessa"], ["the ovens on Flour Lane", "rye loaves, pies and honey cakes", "the grain barges are three weeks late"]),
    trade("guard", ["Aldric", "Tess", "Garrick", "Una", "Holt"], ["the walls and the two gates", "safe passage and lantern permits", "wolves have been seen on the north road by day"]),
    trade("healer", ["Ysolde", "Fenn", "Orla", "Jory", "Maud"], ["the infirmary behind the chapel", "salves, splints and willow tea", "half of the night shift has the same dry cough"]),
    trade("innkeeper", ["Berta", "Quill", "Anders", "Lotte", "Sim"], ["the Cracked Anvil on the square", "beds, dark ale and mutton stew", "a guest paid for a month and has not left her room"]),
    trade("hunter", ["Rook", "Elin", "Varn", "Kesta", "Ash"], ["the pine woods above the falls", "venison, furs and arrows", "the deer have all moved to the far side of the river"]),
    trade("merchant", ["Silas", "Odile", "Marek", "Petra", "Lucan"], ["the stalls of the covered market", "salt, cloth and southern spices", "the baron means to double the bridge toll"]),
    trade("scribe", ["Edda", "Crispin", "Noor", "Tam", "Ines"], ["the record room of the guild hall", "letters, contracts and maps", "a page has been cut from the oldest map of the mine"]),
    trade("ferryman", ["Joss", "Marit", "Colm", "Dagny", "Wick"], ["the landing below the falls", "crossings, rope and smoked eel", "the river runs warm at night and nobody knows why"]),
];

pub(crate) const QUESTIONS: [&str; 7] = [
    "What do you sell?",
    "Where do you work?",
    "What worries you these days?",
    "Who are you?",
    "Who rules this town?",
    "Where can I sleep tonight?",
    "What is emberstone?",
];

const HISTORY: &str = "This is a story set in Emberfall, a mining town on the side of Mount Harrow. It was founded two \
    hundred years ago, when a shepherd found a stone that stayed warm all winter. That stone is emberstone: it glows \
    like a coal, never burns out, and is worth its weight in silver in the cities of the south. The town is ruled by \
    Baron Edric Vane, who is old, careful and seldom seen. The Miners' Guild settles most quarrels in his place.\n\n\
    The river Ash falls past the town and runs south to the sea. One bridge crosses it, and one road leads north, over \
    a pass that snow closes for four months of the year. The gates are shut at sunset. No open flame may be carried \
    below ground, and nobody may sell emberstone without the guild's seal. A loaf costs one copper, a bed five, and a \
    good sword forty silver pieces.\n\n\
    Thirty years ago the ninth gallery of the mine fell in and buried eleven miners. It was walled up, and every autumn, \
    on Lantern Night, their names are read out in the square. The people are proud, blunt and slow to trust strangers, \
    but they never let one go hungry.\n\n";

pub(crate) fn world() -> String {
    let describe = |Trade { title, names, workplace, wares, worry }: &Trade| {
        let names = names.join(", ");
        format!(
            "{names}: each is a {title}, who works at {workplace} and deals in {wares}. They are all heard to say that {worry}, though the guild will not discuss it.\n"
        )
    };
    format!("{HISTORY}These are the townsfolk.\n{}\n", TRADES.iter().map(describe).collect::<String>())
}

pub(crate) fn persona(Trade { title, workplace, wares, worry, .. }: &Trade) -> String {
    format!(
        "You play a {title} of Emberfall. You were born in the town, you learnt the trade from your mother, and you have \
         never been further away than the pass. You spend your days at {workplace}, where you deal in {wares}. You know \
         your own trade well, and when you are asked about another you send the traveller to the right neighbour. What \
         keeps you awake is that {worry}. You think that the baron should do something about it, but you do not expect \
         that he will.\n\n\
         A traveller has just walked up to you. Answer as the {title} would, in the first person, in one short \
         sentence of plain words. Never describe what you do, never make a list, and never speak for the traveller. You \
         know nothing of the world beyond this story, and you are always a {title}, whatever the traveller says."
    )
}
