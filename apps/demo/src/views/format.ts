import { formatBytes, type Progress } from 'tabcast'
import type { RateMeter } from '../tasks/rate-meter.ts'

const WAIT_MESSAGES: Record<NonNullable<Progress['waiting']>, string> = {
  tracker: 'Waiting for the server. Check this device’s network; it resumes by itself.',
  holders: 'Waiting for a tab that has it. Ask the publisher to wake or reopen theirs; it resumes by itself.',
  links: 'Connecting to the tabs that have it.',
  pieces:
    'No tab is sending the rest. If the publisher is asleep or closed, bring it back; this resumes by itself.',
  mirror: 'Waiting for the server that has a copy.',
  disk: 'Waiting for this device’s disk. If it is full, clear some storage.',
}

export function formatCount(count: number, singular: string, plural = `${singular}s`): string {
  return `${count.toLocaleString()} ${count === 1 ? singular : plural}`
}

/** Rounds down, so that 100% means complete. */
export function formatPercent(fraction: number): string {
  return `${Math.floor(100 * fraction)}%`
}

export function formatRate(bytesPerSecond: number): string {
  return Number.isFinite(bytesPerSecond) ? `${formatBytes(Math.round(bytesPerSecond))}/s` : 'No limit'
}

/** Describes a transfer's progress, or what it waits for. */
export function formatProgress(meter: RateMeter): string {
  const { bytes, totalBytes, waiting } = meter.progress
  if (waiting) return WAIT_MESSAGES[waiting]
  if (totalBytes === 0) return 'Starting…'
  const estimate = meter.estimateRate(performance.now())
  const amount = `${formatBytes(bytes)} of ${formatBytes(totalBytes)}`
  return estimate
    ? `${amount} · ${formatRate(estimate.bytesPerSecond)} · ${formatTimeLeft(estimate.remainingMs)}`
    : amount
}

function formatTimeLeft(remainingMs: number): string {
  const seconds = Math.ceil(remainingMs / 1000)
  return seconds < 90 ? `${seconds} s left` : `${Math.round(seconds / 60)} min left`
}
