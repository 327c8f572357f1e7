"""Scores and samples, as the command line shows them."""

from typing import Any


def printable(text: str) -> str:
    """A model can learn a terminal's control codes from its corpus."""
    controls = [code for code in [*range(32), *range(127, 160)] if chr(code) not in "\n\t"]
    return text.translate({code: f"\\x{code:02x}" for code in controls})


def show_trading(periods: dict[str, Any]) -> None:
    for name, scores in periods.items():
        held = scores["buy_and_hold"]
        print(
            f"{name:<{max(map(len, periods))}}  {scores['first']} to {scores['last']}  "
            f"Sharpe {scores['sharpe']:.2f}  return {scores['total_return']:.1%}  "
            f"drawdown {scores['max_drawdown']:.1%}  {scores['trades']:,} trades  "
            f"(buy-and-hold {held['sharpe']:.2f}, {held['total_return']:.1%})"
        )


def _pondering(scores: dict[str, Any]) -> str:
    return f"  ponder steps {scores['ponder_steps']:.2f}" if "ponder_steps" in scores else ""


def _show_returns(results: dict[str, Any]) -> None:
    for split in ("valid", "test"):
        scores = results[split]
        print(
            f"{split:<5}  mean return {scores['mean_return']:.2f}  "
            f"lowest {scores['lowest_return']:.2f}  "
            f"({scores['episodes']:,} greedy episodes of {scores['mean_length']:.1f} steps)"
        )


def show_scores(results: dict[str, Any]) -> None:
    if results["protocol"]["tokenizer"] == "prices":
        show_trading({split: results[split] for split in ("valid", "test")})
        for caution in results.get("cautions", ()):
            print(printable(caution))
        return None
    if results["protocol"]["tokenizer"] == "observations":
        return _show_returns(results)
    for split in ("valid", "test", "text"):
        if (scores := results.get(split)) and "accuracy" in scores:
            print(
                f"{split:<5}  accuracy {scores['accuracy']:.2%}  loss {scores['loss']:.4f} nats  "
                f"({scores['tokens']:,} queries, majority class {scores['majority_rate']:.2%})"
                + (f"  bits wrong {scores['bit_error']:.3%}" if "bit_error" in scores else "")
                + _pondering(scores)
            )
        elif scores:
            print(
                f"{split:<5}  perplexity {scores['perplexity'] or float('inf'):.3f}  "
                f"loss {scores['loss']:.4f} nats  {scores['bits_per_token']:.4f} bits a token  "
                f"({scores['tokens']:,} tokens, {scores['unknown_share']:.2%} unknown)"
                + _pondering(scores)
            )
    protocol = results["protocol"]
    if protocol["tokenizer"] == "symbols":
        for name in ("kind", "distance"):
            if groups := results["test"][f"by_{name}"].items():
                print(f"test by {name}:", ", ".join(f"{k}: {v['accuracy']:.1%}" for k, v in groups))
        return
    reset = f"reset every {protocol['length']:,} tokens"
    print(f"State {'carried through each text' if protocol['carry_state'] else reset}.")
