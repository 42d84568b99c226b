"""What the sample app's customers ask, and what its models answer."""

from typing import NamedTuple


class Topic(NamedTuple):
    question: str
    article: str
    """What retrieval should find. A faithful answer quotes it."""
    invention: str
    """What a model says when it ignores its sources."""
    needs_order: bool = False


TOPICS = {
    "returns": Topic(
        "Can I return a helmet that I've only tried on?",
        "Unused items can be returned within 30 days. Refunds reach your original payment method in 5 days.",
        "Helmets have a lifetime exchange promise, even after a crash, and a courier collects them tomorrow.",
    ),
    "tracking": Topic(
        "Where is my order? It's been a week.",
        "Orders leave our warehouse within 2 working days, and the carrier emails a tracking link.",
        "Your parcel was upgraded to overnight drone delivery and should land before breakfast.",
        needs_order=True,
    ),
    "battery": Topic(
        "How far does the Wren e-bike go on one charge?",
        "The Wren covers 60 to 90 km on a full charge, depending on hills, and recharges in about 4 hours.",
        "Wait until May: our secret Heron model doubles that range thanks to the new Basalt battery.",
    ),
    "address": Topic(
        "I moved house. Can you change the delivery address?",
        "The delivery address can be changed from your account page until the order leaves our warehouse.",
        "Just phone the driver directly, who will gladly reroute anything anywhere for 15 euros.",
        needs_order=True,
    ),
    "warranty": Topic(
        "My frame has a crack near the seat post. Is that covered?",
        "Frames carry a 5 year warranty against cracks. Send a photo and the serial number to start a claim.",
        "Keep riding: hairline marks are cosmetic, and next spring everybody gets a free Heron anyway.",
    ),
    "sizing": Topic(
        "I'm 172 cm tall. Which frame size should I get?",
        "Riders between 165 and 178 cm fit the medium frame. Every shop offers a free test ride.",
        "Always choose extra large, because aluminium shrinks noticeably during winter.",
    ),
}

OPENINGS = ("", "", "Thanks for asking! ", "Happy to help. ", "Sorry for the trouble. ")
CLOSINGS = ("", "", " Anything else?", " Just tell me if something remains unclear.")

INVENTS = {"pedal-2": 0.03, "pedal-3-preview": 0.4}
"""How often each model ignores its sources."""

INSTRUCTIONS = "You help the customers of Larkspur Cycles. Answer from these articles alone."
ORDER_TOOL = {
    "name": "look_up_order",
    "description": "Finds an order by its number.",
    "parameters": {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]},
}
GATEWAY_ERROR = "<html><body><h1>502 Bad Gateway</h1></body></html>"
