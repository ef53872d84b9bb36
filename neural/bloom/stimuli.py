"""A hundred model-written triplets: a sentence with a repeat, with a near miss, and with none."""

from collections.abc import Iterable
from typing import NamedTuple

from fstlm.errors import Error


class Triplet(NamedTuple):
    """One stimulus: a sentence with a repeated word, with a synonym in its place, and with neither.

    Attributes:
        repeat: A sentence in which a word comes twice, such as "The doctor examined the child and
            the doctor wrote out a prescription."
        near_miss: The same sentence with a synonym in place of the second occurrence, such as "The
            doctor examined the child and the physician wrote out a prescription."
        no_repeat: A similar sentence in which no word comes twice, such as "The doctor examined
            this child and one nurse wrote out a prescription."
    """

    repeat: str
    near_miss: str
    no_repeat: str


# A noun, its synonym, another subject, and two predicates. The first varies in length, so that no
# head finds the repeat by looking a fixed distance back.
_PARTS = """\
doctor|physician|one nurse|examined the child|wrote out a prescription
lawyer|attorney|her client|read the contract very slowly|asked for two changes
teacher|instructor|every parent|explained the problem on a board|seemed quite pleased
student|pupil|his friend|finished the essay late last night|went straight to bed
author|writer|her editor|revised the chapter|sent it off by post
singer|vocalist|our drummer|forgot the second verse|laughed about it afterwards
thief|burglar|his partner|opened the window without a sound|climbed quickly inside
soldier|warrior|his horse|crossed the river just before dawn|rested under a tree
child|kid|her uncle|dropped the plate|began to sweep up
boss|manager|my colleague|cancelled the weekly meeting|left early for lunch
car|automobile|one truck|passed the school at high speed|stopped near a bridge
ship|vessel|its escort|left the harbor in thick fog|sailed slowly north
road|street|a railway|follows the coast|ends at an old mill
house|home|its garden|faces the open sea|gets plenty of sun
shop|store|our bakery|raised the price of bread|lost many customers
film|movie|its sequel|won the top prize last year|drew enormous crowds
story|tale|each picture|frightened the boy|kept him awake for hours
gift|present|your letter|delighted the whole family|arrived right on time
stone|rock|some gravel|hit the roof with great force|rolled into a ditch
forest|woodland|a swamp|covers the northern half of town|shelters many rare birds
storm|tempest|heavy rain|damaged the pier|lasted until early morning
fire|blaze|thick smoke|reached the upper floor|spread to nearby buildings
river|stream|melting snow|flooded the valley in early spring|ruined several farms
hill|mound|tall grass|hides the village from passing travelers|offers some shade
illness|disease|constant worry|weakened the king|kept him indoors all winter
error|mistake|poor planning|delayed the final report|cost us a fortune
answer|reply|her smile|surprised the judge quite a lot|ended all debate
idea|notion|its budget|impressed the board at first sight|was soon approved
job|task|long travel|exhausted the crew|took nearly three weeks
trip|journey|bad weather|tested the young couple|brought them closer together
speech|address|loud music|moved the crowd almost to tears|went on past midnight
fight|battle|a famine|divided the nation for many years|left deep scars
rule|regulation|another law|protects the tenant|applies in every city
plan|scheme|its timing|worried the finance minister|drew sharp criticism
picture|image|a map|shows the castle from high above|hangs in our hall
sound|noise|bright light|woke the baby shortly after midnight|would not go away
smell|odor|blue smoke|filled the kitchen|drifted out into our yard
price|cost|slow delivery|shocked the new buyer|put an end to talks
company|firm|its rival|bought the factory two years ago|hired many more workers
city|town|each suburb|repaired the bridge at great expense|planted new trees
country|nation|its neighbor|signed the treaty|opened up for trade
king|monarch|his queen|pardoned the old rebel|ordered a great feast
leader|chief|her deputy|addressed the council in plain words|called for a vote
friend|companion|my sister|carried the bag up four flights|never once complained
enemy|foe|a spy|with_progress the camp|slipped away before sunrise
visitor|guest|her husband|admired the rose garden|stayed on for dinner
buyer|purchaser|his agent|inspected the roof with great care|made a low offer
seller|vendor|her son|wrapped the vase in brown paper|counted out some change
worker|employee|a guard|locked the gate|walked home through deep snow
chef|cook|one waiter|tasted the onion soup|added a little salt
pilot|aviator|his navigator|checked the engine one more time|waited for clearance
sailor|seaman|our captain|tied the rope to an iron ring|went below deck
artist|painter|her assistant|studied the model|mixed some fresh colors
scientist|researcher|his team|repeated the whole experiment|found nothing unusual
reporter|journalist|a photographer|questioned the mayor about missing funds|took careful notes
officer|policeman|his dog|stopped the van near our border|searched every box
prisoner|inmate|another man|cleaned the cell|waited quietly for supper
baby|infant|her brother|grabbed the wooden spoon|started to giggle
woman|lady|her daughter|boarded the train with two suitcases|found an empty seat
man|fellow|his wife|painted the fence on Sunday morning|took a long nap
dog|hound|our cat|chased the ball|came back covered in mud
rabbit|hare|a squirrel|heard the hungry fox|vanished among some bushes
horse|stallion|its rider|jumped the wall with perfect ease|landed on soft ground
snake|serpent|a lizard|circled the nest for several minutes|hid beneath dry leaves
pig|hog|one goat|broke the fence|ate all our cabbages
insect|bug|a spider|climbed the tall stem|settled on one leaf
boat|craft|a raft|reached the island after six hours|drifted onto some rocks
plane|aircraft|a helicopter|circled the airport in strong wind|landed safely at noon
taxi|cab|a bus|blocked the lane|refused to move aside
bicycle|bike|my helmet|struck the low curb|needed some costly repairs
couch|sofa|a piano|fills the corner of our room|looks rather worn
carpet|rug|a curtain|softens the sound of heavy steps|adds some color
lamp|lantern|one candle|lit the cellar|went out after an hour
cup|mug|a saucer|fell off the shelf|broke into small pieces
bag|sack|a basket|held the grain through last winter|stayed perfectly dry
box|crate|a barrel|blocked the door for three days|was finally removed
coat|jacket|a scarf|warmed the traveler|smelled faintly of smoke
hat|cap|an umbrella|shaded the old farmer|blew away at last
knife|blade|an axe|cut the rope in one stroke|fell into deep water
gun|firearm|a mask|alarmed the clerk at our bank|turned out to be fake
book|volume|a pamphlet|describes the war|includes several rare maps
letter|note|a parcel|reached the general too late|was never opened
song|tune|a poem|opened the concert on Friday night|earned warm applause
game|match|a parade|thrilled the crowd from start to finish|made national news
test|exam|an interview|puzzled the class|took almost two hours
lesson|lecture|our homework|covered the French revolution|proved very useful
meeting|gathering|a banquet|filled the hall with eager people|ran far too long
party|celebration|late traffic|annoyed the neighbor across our street|continued until dawn
war|conflict|a plague|ruined the economy|drove thousands from their homes
danger|hazard|rising water|forced the early closure|remains there even today
problem|difficulty|a strike|slowed the project for several months|upset our investors
result|outcome|its speed|pleased the coach more than expected|gave us new hope
goal|aim|good pay|united the staff|kept everyone working hard
reason|motive|a witness|convinced the entire jury|was mentioned in court
path|trail|a ditch|skirts the lake for two miles|leads to an orchard
ocean|sea|strong wind|shapes the climate of our region|brings frequent rain
beach|shore|a lighthouse|borders the park|attracts many summer tourists
hotel|inn|a cafe|overlooks the market square|serves excellent coffee
jail|prison|a museum|dominates the center of our town|dates from medieval times
money|cash|free advice|saved the business from certain ruin|came without any conditions"""


def _triplet(noun: str, synonym: str, other: str, first: str, second: str) -> Triplet:
    return Triplet(
        f"The {noun} {first} and the {noun} {second}.",
        f"The {noun} {first} and the {synonym} {second}.",
        f"The {noun} {first.replace(' the ', ' this ')} and {other} {second}.",
    )


TRIPLETS = tuple(_triplet(*line.split("|")) for line in _PARTS.splitlines())
"""The default stimuli: 100 model-written `Triplet`s, with the repeat at varying distances.

They share one frame, so intervals over them say little about other kinds of sentence. They are
English, so a model of another language, or of DNA, needs your own. Only a model that cannot spell
English is refused.
"""


def as_triplets(triplets: Iterable[Iterable[str]] | None) -> list[Triplet]:
    """Checks a user's triplets. With None, it returns `TRIPLETS`."""
    if triplets is None:
        return list(TRIPLETS)
    checked = []
    for given in triplets if isinstance(triplets, Iterable) else [triplets]:
        texts = list(given) if isinstance(given, tuple | list) else []
        if len(texts) != 3 or not all(isinstance(x, str) and x.strip() for x in texts):
            raise Error(
                f"a triplet is three sentences (repeat, near_miss, no_repeat), not {given!r:.100}"
            )
        checked.append(Triplet(*texts))
    if not checked:
        raise Error("there are no triplets; give some, or leave them out to use the built-in ones")
    return checked
