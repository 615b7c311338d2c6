// The list of trajectories, a page at a time, with what is decided about each and the progress of the review.

const LIST_ROWS = 12;

class List {
  node = element("div", "dx-ids");

  constructor(state) {
    this.state = state;
    this.node.addEventListener("click", ({ target }) => {
      const { id, by } = target.closest("[data-id], [data-by]")?.dataset ?? {};
      if (id !== undefined) state.open(id);
      if (by !== undefined) state.goBy(Number(by));
    });
  }

  draw() {
    const { state } = this,
      { first, total, rows } = state.order,
      index = Math.max(0, state.indexOf(state.place.id));
    const start = Math.max(0, index - ((first + index) % LIST_ROWS)),
      page = rows.slice(start, start + LIST_ROWS);
    const reviewed =
      state.link.part("records").reviewedElsewhere + rows.filter(({ id }) => state.isReviewed(id)).length;
    fill(
      this.node,
      html`
      <div class="dx-rows" role="listbox">${page.map((row) => this.#row(row))}</div>
      <div class="dx-pager">
        <button data-by="${-LIST_ROWS}" title="Page Up" ${first + start === 0 && "disabled"}>‹</button>
        <span class="dx-count">${total ? `${grouped(first + index + 1)} of ${grouped(total)}` : "none"}</span>
        <button data-by="${LIST_ROWS}" title="Page Down" ${first + start + LIST_ROWS >= total && "disabled"}>›</button>
      </div>
      ${state.common.canDecide && html`<div class="dx-progress" style="--share:${(100 * reviewed) / (total || 1)}%">${grouped(reviewed)} of ${grouped(total)} reviewed</div>`}`,
    );
  }

  #row({ id, length, remark, why, isNew }) {
    const { excluded, cuts, labels, spans, isUnsaved } = this.state.recordOf(id);
    const values = Object.entries(labels).map(([name, value]) => (value === true ? name : String(value)));
    const decided =
      excluded === null
        ? [...values, cuts.length && "cut", spans.length && counted(spans.length, "span")]
        : ["excluded"];
    const words = decided.filter(Boolean).join(", ");
    return html`<div class="dx-option ${excluded !== null && "dx-dropped"}" role="option" data-id="${id}"
        aria-selected="${String(id === this.state.place.id)}" title="${id}: ${counted(length, "step")}${why && `, ${why}`}">
      <span class="dx-id">${id}</span>${why && html`<span class="dx-flagged">⚑</span>`}${isNew && html`<span class="dx-tag dx-new">new</span>`}
      <span class="dx-decided">${words}${isUnsaved && html`<i title="Not saved">*</i>`}</span><span class="dx-faint">${remark}</span>
    </div>`;
  }
}
