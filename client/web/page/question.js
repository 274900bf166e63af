// One kind of question to the server. A newer one cancels the one before, there as well as here.
/* exported Question */
"use strict";

/** @template T */
class Question {
  /**
   * @param {string} path @param {string} waiter the id of what is busy meanwhile
   * @param {(answer: T) => void} onAnswer @param {(problem: string) => void} onProblem
   */
  constructor(path, waiter, onAnswer, onProblem) {
    this.path = path;
    this.waiter = byId(waiter, HTMLElement);
    this.onAnswer = onAnswer;
    this.onProblem = onProblem;
    this.asked = "";
    this.controller = new AbortController();
    this.waiter.ariaBusy = "false";
  }

  /** @param {string} path @param {Record<string, string>} values @param {AbortSignal} [signal] */
  static async fetch(path, values, signal) {
    const token = new URLSearchParams(location.search).get("token") ?? "";
    const query = new URLSearchParams({ ...values, token });
    const response = await fetch(`${path}?${query}`, { signal }).catch(() => {
      throw new Error("the server does not answer; is perfctl serve still running?");
    });
    if (!response.ok) throw new Error((await response.text()).trim());
    return response;
  }

  /** @param {unknown} error */
  static sentence(error) {
    const text = error instanceof Error ? error.message : String(error);
    return text.charAt(0).toUpperCase() + text.slice(1);
  }

  /** Does nothing if that was the last question. @param {Record<string, string>} values */
  async ask(values) {
    if (this.asked === JSON.stringify(values)) return;
    this.forget();
    this.asked = JSON.stringify(values);
    const { signal } = this.controller;
    this.waiter.ariaBusy = "true";
    const outcome = await Question.fetch(this.path, values, signal)
      .then((response) => response.json())
      .then(
        (answer) => () => this.onAnswer(answer),
        (error) => () => this.onProblem(Question.sentence(error)),
      );
    if (signal.aborted) return;
    this.waiter.ariaBusy = "false";
    outcome();
  }

  /** Cancels the question if it is still open. */
  drop() {
    if (this.waiter.ariaBusy === "true") this.forget();
  }

  forget() {
    this.controller.abort();
    this.controller = new AbortController();
    this.asked = "";
    this.waiter.ariaBusy = "false";
  }
}
