import { css } from 'lit'

export const styles = css`
  :host {
    --ink: var(--tabcast-ink, light-dark(#1b2a2c, #e7eeec));
    --muted: var(--tabcast-muted, light-dark(#5a696a, #97a9a8));
    --line: var(--tabcast-line, light-dark(#e2e1d8, #2b3a3d));
    --surface: var(--tabcast-surface, light-dark(#fffefb, #152023));
    --memory: var(--tabcast-memory, light-dark(#74c3b4, #2c8277));
    --disk: var(--tabcast-disk, light-dark(#11756c, #56cdb9));
    --publisher: var(--tabcast-publisher, light-dark(#d9770f, #f4ad4e));
    --rejected: var(--tabcast-rejected, light-dark(#c42f4b, #ff7d92));
    display: block;
    container-type: inline-size;
    color: var(--ink);
    background: var(--surface);
    font-size: 13px;
    line-height: 1.4;
    font-variant-numeric: tabular-nums;
  }
  * { box-sizing: border-box; }
  figure, dl, dd, p, ul { margin: 0; padding: 0; }
  ul { list-style: none; }
  canvas { display: block; width: 100%; }
  :focus-visible { outline: 2px solid var(--ink); outline-offset: 2px; }
  button {
    min-height: 30px;
    padding: 0 12px;
    border: 1px solid var(--line);
    border-radius: 8px;
    background: none;
    color: inherit;
    font: inherit;
    font-weight: 550;
    cursor: pointer;
  }
  button:hover:enabled { border-color: var(--muted); }
  button:disabled { opacity: 0.5; cursor: default; }
  .visually-hidden, .dense .rows { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%); }
  .note { margin-top: 8px; color: var(--muted); }

  .metrics { display: flex; flex-wrap: wrap; gap: 12px 0; }
  .metrics div { flex: 1 1 136px; min-width: max-content; padding-right: 12px; }
  .metrics dt, .metrics dd { color: var(--muted); white-space: nowrap; }
  .metrics b { margin-right: 2px; color: var(--ink); font-size: 24px; font-weight: 600; letter-spacing: -0.02em; }

  .pair { display: grid; gap: 0 32px; }
  .pair figure, .pair + figure { min-width: 0; margin-top: 16px; padding-top: 14px; border-top: 1px solid var(--line); }
  .mesh { position: relative; height: 290px; }
  .mesh.idle { height: clamp(260px, 88cqw, 440px); }
  .mesh canvas { position: absolute; height: 100%; }
  @media (prefers-reduced-motion: reduce) { #transfers { display: none; } }
  #chart { height: 170px; }
  @container (min-width: 720px) {
    .pair { grid-template-columns: 10fr 7fr; }
    .mesh, #chart { height: 310px; }
  }

  figcaption { display: flex; flex-wrap: wrap; align-items: center; gap: 2px 12px; margin-bottom: 10px; }
  figcaption strong { margin-right: auto; font-weight: 600; }
  figcaption button { margin-left: 8px; font-size: 12px; }
  figcaption small { margin-left: 8px; color: var(--muted); font-size: 12px; font-weight: 400; }
  @container (max-width: 480px) {
    figcaption { column-gap: 8px; }
    figcaption strong { width: 100%; }
    .metrics { display: grid; grid-template-columns: 100px 1fr 100px; gap: 8px; font-size: 11px; }
    .metrics div { min-width: 0; padding: 0; }
    .metrics div:nth-child(4) { grid-column: span 2; }
    .metrics dd { white-space: normal; }
    .metrics b { font-size: 18px; }
  }
  .key { display: inline-flex; align-items: center; gap: 5px; color: var(--muted); font-size: 12px; }
  .key i { width: 6px; forced-color-adjust: none; }
  .from-publisher { height: 8px; border-radius: 50%; background: var(--publisher); }
  .key .from-publisher, .key .from-peer { width: 8px; }
  .from-peer { height: 8px; border-radius: 2px; background: var(--disk); }
  .key :is(.relayed, .ideal, .server, .reader) { width: 16px; border-top: 2px dashed var(--ink); }
  .key .relayed { border-top: 2px dotted var(--muted); }
  .key .server { border-top: 2px dotted var(--publisher); }
  .key .reader { border-top: 2px solid var(--disk); }
  .missing { height: 2px; background: var(--line); }
  .in-flight { height: 6px; background: var(--publisher); }
  .memory { height: 10px; background: var(--memory); }
  .disk { height: 14px; background: var(--disk); }
  .rejected { height: 14px; border-block: 4px solid var(--rejected); }

  .matrix { position: relative; display: grid; grid-template-columns: clamp(128px, 17%, 150px) minmax(0, 1fr); column-gap: 10px; }
  .matrix.dense { grid-template-columns: 48px minmax(0, 1fr); }
  .rows li { display: flex; align-items: center; gap: 6px; height: var(--row); color: var(--muted); font-size: 12px; }
  .rows .own { color: var(--ink); font-weight: 600; }
  .rows .departed bdi { text-decoration: line-through; }
  .corrupt::before { content: '×'; color: var(--rejected); font-size: 16px; font-style: normal; font-weight: 700; line-height: 1; }
  .key .corrupt { width: auto; }
  .rows bdi { margin-right: auto; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
  .copies { grid-area: 2 / 1; align-self: end; color: var(--muted); font-size: 12px; }
  .cells { position: relative; grid-area: 1 / 2 / 3; cursor: crosshair; }
  #matrix { height: calc(var(--rows) * var(--row) + var(--copies)); }
  .cursor {
    position: absolute;
    inset: -2px auto -2px calc(100% * var(--piece) / var(--pieces) - 2px);
    width: calc(100% / var(--pieces) + 3px);
    border: 1.5px solid var(--ink);
    border-radius: 3px;
    pointer-events: none;
  }

  .piece { margin-top: 14px; padding: 10px 14px; border: 1px solid var(--line); border-radius: 10px; }
  .piece header { display: flex; align-items: center; gap: 10px; }
  .piece header button { margin-left: auto; }
  .piece :is(p, header span) { color: var(--muted); }
  code { color: var(--ink); font: 12px ui-monospace, Menlo, Consolas, monospace; overflow-wrap: anywhere; }
  .piece .corruption { display: flex; align-items: baseline; gap: 6px; margin-top: 6px; color: var(--ink); }
  .tree { max-height: 280px; margin-top: 8px; overflow: auto; }
  .tree li { position: relative; display: flex; align-items: flex-start; }
  .tree bdi { flex: none; max-width: 160px; margin: 3px 0; padding: 0 9px; border: 1px solid var(--disk); border-radius: 11px; line-height: 20px; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
  .tree .source { border: 2px solid var(--publisher); line-height: 18px; font-weight: 600; }
  .tree li li { padding-left: 24px; }
  .tree li li::before { content: ''; position: absolute; inset: 14px auto auto 12px; width: 12px; border-top: 1px solid var(--muted); }
  .tree li li:first-child::before { left: 0; width: 24px; }
  .tree li li:not(:last-child)::after { content: ''; position: absolute; inset: 14px auto -14px 12px; border-left: 1px solid var(--muted); }
  @container (max-width: 600px) {
    .tree { max-height: none; }
    .tree li { flex-direction: column; }
    .tree li ul { margin-left: 10px; }
    .tree li li { padding-left: 10px; }
    .tree li li::before, .tree li li:first-child::before { inset: 0 auto auto 0; width: 10px; height: 14px; border: solid var(--muted); border-width: 0 0 1px 1px; box-sizing: border-box; }
    .tree li li:not(:last-child)::after { inset: 0 auto 0 0; }
    figcaption button { display: block; margin: 6px 0; }
  }

  .timeline { display: flex; align-items: center; gap: 12px; margin-top: 14px; }
  .timeline button:first-child { min-width: 72px; }
  .timeline input { flex: 1; min-width: 0; height: 24px; appearance: none; background: linear-gradient(var(--line) 0 0) center / 100% 4px no-repeat; cursor: pointer; }
  .timeline ::-webkit-slider-thumb { width: 14px; height: 14px; border-radius: 50%; appearance: none; background: var(--muted); }
  .timeline ::-moz-range-thumb { width: 14px; height: 14px; border: 0; border-radius: 50%; background: var(--muted); }
  .timeline span { min-width: 44px; text-align: right; }
  @media (pointer: coarse), (max-width: 639px) {
    button { min-height: 44px; }
    .timeline input { height: 44px; }
  }
  [aria-pressed='true'] { border-color: transparent; }
  [aria-pressed='true']::before { content: ''; display: inline-block; width: 7px; height: 7px; margin: 0 6px 1px 0; border-radius: 50%; background: var(--disk); }
`
