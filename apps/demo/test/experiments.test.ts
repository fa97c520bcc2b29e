import { expect, test } from 'vitest'
import { findNearestCity } from '../src/experiments/cities.ts'
import { UploadLimitPolicy } from '../src/experiments/upload-limit-policy.ts'

test('the nearest city may lie across the date line', () => {
  const table = new Map([
    [0, { name: 'West', lat: 0, lng: 175 }],
    [1, { name: 'East', lat: 0, lng: -179.5 }],
  ])
  expect(findNearestCity(table, { lat: 0, lng: 179.5 })).toMatchObject({
    city: { name: 'East' },
    km: expect.closeTo(111.2, 1),
  })
})

test('a sample does not throttle a tab that is uploading a file', () => {
  const policy = new UploadLimitPolicy()
  expect(policy.selectLimit(500, 0)).toBe(500)
  expect(policy.selectLimit(undefined, 10)).toBe(Infinity)
  expect(policy.selectLimit(500, 20)).toBe(Infinity)
  expect(policy.selectLimit(500, 10_000)).toBe(500)
})
