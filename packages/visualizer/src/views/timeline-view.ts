import { html, type TemplateResult } from 'lit'
import { live } from 'lit/directives/live.js'
import type { Playhead } from '../model/playhead.ts'
import { formatDuration } from './format.ts'

const SLIDER_STEPS = 200

export function renderTimeline(playhead: Playhead, onChange: () => void): TemplateResult {
  const { mode } = playhead
  const position = mode === 'live' ? 'Live' : formatDuration(playhead.positionMs)
  const isEmpty = playhead.recording.live.totals.seenPieceCount === 0
  const togglePlayback = () => {
    if (playhead.mode === 'playing') playhead.pause()
    else playhead.play(performance.now())
    onChange()
  }
  const seek = ({ target }: Event) => {
    if (target instanceof HTMLInputElement) playhead.seek(target.valueAsNumber / SLIDER_STEPS)
    onChange()
  }
  const goLive = () => {
    playhead.goLive()
    onChange()
  }
  return html`
    <div class="timeline">
      <button ?disabled=${isEmpty} @click=${togglePlayback}>${{ live: 'Replay', playing: 'Pause', paused: 'Play' }[mode]}</button>
      <input
        type="range"
        max=${SLIDER_STEPS}
        aria-label="Timeline"
        aria-valuetext=${position}
        ?disabled=${isEmpty}
        .value=${live(String(Math.round(playhead.fraction * SLIDER_STEPS)))}
        @input=${seek}
      />
      <span aria-hidden="true" ?hidden=${mode === 'live'}>${position}</span>
      <button aria-pressed=${mode === 'live'} @click=${goLive}>Live</button>
    </div>
  `
}
