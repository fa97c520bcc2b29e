import { html, nothing, type TemplateResult } from 'lit'
import { repeat } from 'lit/directives/repeat.js'
import { formatBytes, type StrategyName } from 'tabcast'
import { EXECUTOR_BATCH_SIZE, type SampleSettings } from '../experiments/experiment-controller.ts'
import { STRATEGIES } from '../experiments/strategy-race.ts'
import type { DemoPeer } from '../room/peer.ts'
import type { RoomSession } from '../room/room-session.ts'
import { renderCallout, renderSelect, scrollToPanel } from './controls.ts'
import { formatCount, formatRate } from './format.ts'

const PIECE_SIZES = [4, 8, 16, 64, 256].map((kibibytes) => kibibytes * 1024)
const UPLOAD_LIMITS = [32, 64, 128, 512, 2048, Infinity].map((kibibytes) => kibibytes * 1024)

const STRATEGY_DESCRIPTIONS: Record<StrategyName, string> = {
  mesh: 'Rarest piece first, from all neighbours',
  spark: 'One piece at a time, from a random holder',
  central: 'Everything from the publisher',
}

export function startSample(
  { feedback, experiments }: RoomSession,
  sample: 'publishCities' | 'publishRandomBytes',
): void {
  feedback.startUniqueTask('Publishing a sample', (options) => experiments[sample](options))
  scrollToPanel('.broadcast-panel')
}

export function renderExperiments(session: RoomSession): TemplateResult {
  const { experiments, feedback, peers } = session
  const isBusy = feedback.tasks.size > 0 || experiments.race?.isRunning === true
  const startRace = () => {
    feedback.reportFailure(experiments.runRace())
    scrollTo({ top: 0 })
  }
  return html`
    <section aria-labelledby="experiment-title">
      <h2 id="experiment-title">Experiment</h2>
      <div class="fields">${renderSettings(session)}</div>
      <div class="row">
        <button aria-disabled=${isBusy} @click=${() => startSample(session, 'publishCities')}>Send cities</button>
        <button aria-disabled=${isBusy} @click=${() => startSample(session, 'publishRandomBytes')}>Send random bytes</button>
      </div>
      <div class="row"><button aria-disabled=${isBusy} @click=${startRace}>Race the three strategies</button></div>
      <details class="faults" open>
        <summary>Tabs in this page</summary>
        <ul>${repeat(
          peers.active,
          ({ store }) => store,
          (peer) => renderPeer(session, peer),
        )}</ul>
        <button class="link" aria-disabled=${!experiments.canAddExecutors} @click=${() => feedback.reportFailure(experiments.addExecutors())}>
          ${peers.executors.length > 0 ? `Add ${EXECUTOR_BATCH_SIZE} more executors` : 'Add executors'}
        </button>
      </details>
    </section>
  `
}

export function renderRace({ experiments, feedback }: RoomSession): unknown {
  const { race } = experiments
  if (!race) return nothing
  const durationsMs = race.runs.map((run) => race.getDurationMs(run, performance.now()))
  const maxDurationMs = Math.max(1, ...durationsMs.map((durationMs) => durationMs ?? 0))
  const stopOrClose = async () => {
    if (race.isRunning) await race.stop('You pressed Stop.')
    else experiments.race = undefined
  }
  const renderRun = (strategy: StrategyName, durationMs: number | undefined) => html`
    <li>
      <span><strong>${strategy}</strong> <small>${STRATEGY_DESCRIPTIONS[strategy]}</small></span>
      <progress aria-hidden="true" .value=${(durationMs ?? 0) / maxDurationMs}></progress>
      <b>${durationMs === undefined ? '–' : `${(durationMs / 1000).toFixed(1)} s`}</b>
    </li>
  `
  const recipients = race.participants.length > 0 ? formatCount(race.participants.length, 'tab') : 'the room'
  return html`
    <section class="card race" aria-labelledby="race-title">
      <header>
        <h2 id="race-title">The same bytes to ${recipients}, by each strategy in turn</h2>
        <button class="quiet" @click=${() => feedback.reportFailure(stopOrClose())}>${race.isRunning ? 'Stop' : 'Close'}</button>
      </header>
      <small>Upload limit: ${formatRate(race.settings.uploadBytesPerSecond)} · Piece size: ${formatBytes(race.settings.pieceSize)}</small>
      <ol>${race.runs.map(({ strategy }, index) => renderRun(strategy, durationsMs[index]))}</ol>
      <div role="status">${race.stopReason && renderCallout('pause', `The race stopped. ${race.stopReason}`)}</div>
    </section>
  `
}

function renderSettings({ experiments, feedback }: RoomSession): TemplateResult[] {
  const renderSetting = <Name extends keyof SampleSettings>(
    label: string,
    name: Name,
    values: readonly SampleSettings[Name][],
    formatValue: (value: SampleSettings[Name]) => string,
  ) =>
    renderSelect(
      label,
      values.map((value) => [value, formatValue(value)]),
      experiments.settings[name],
      (value) => {
        experiments.updateSettings({ [name]: value })
        feedback.onChange()
      },
    )
  return [
    renderSetting('Strategy', 'strategy', STRATEGIES, String),
    renderSetting('Upload limit', 'uploadBytesPerSecond', UPLOAD_LIMITS, formatRate),
    renderSetting('Piece size', 'pieceSize', PIECE_SIZES, formatBytes),
    renderSetting('Compression', 'compress', [true, false], (isOn) => (isOn ? 'On' : 'Off')),
  ]
}

function renderPeer({ peers, feedback }: RoomSession, peer: DemoPeer): TemplateResult {
  const isSelf = peer === peers.self
  const name = isSelf ? 'This tab' : peer.mesh.label
  const toggleCorruption = () => {
    peer.isCorrupting = !peer.isCorrupting
    feedback.onChange()
  }
  return html`
    <li>
      <span>${name}</span>
      <label title="Corrupt the pieces of samples that it passes on">
        <input type="checkbox" aria-label="Corrupt: ${name}" .checked=${peer.isCorrupting} @change=${toggleCorruption} />Corrupt
      </label>
      <button class="quiet" aria-label="Drop out: ${name}" ?hidden=${isSelf} @click=${() => feedback.reportFailure(peers.removeExecutor(peer))}>
        Drop out
      </button>
    </li>
  `
}
