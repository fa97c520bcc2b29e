import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { createDisplayNames } from '../src/model/display-names.ts'

const createNames = (labels) => createDisplayNames(labels.map((label) => ({ label })))

test('a name keeps its trailing number, and its abbreviation is recognizable', () => {
  expect(
    createNames(['Executor 1', 'Executor 18', 'Egret 18', 'Laboratory computer 12', 'Executor 1', '']),
  ).toEqual([
    { name: 'Executor 1', abbreviation: 'E1' },
    { name: 'Executor 18', abbreviation: 'Ex18' },
    { name: 'Egret 18', abbreviation: 'Eg18' },
    { name: 'Laborato…r 12', abbreviation: 'L12' },
    { name: 'Executor 1 #2', abbreviation: 'E1#2' },
    { name: 'Tab', abbreviation: 'Tab' },
  ])
})

test('names and abbreviations are unique for any labels', async () => {
  const label = fc.oneof(
    fc.constantFrom('', 'Tab', 'Tab #2', 'T 1', 'Tab 1'),
    fc.string({ unit: 'grapheme' }),
  )
  const property = fc.property(fc.array(label, { maxLength: 30, size: 'max' }), (labels) => {
    const names = createNames(labels)
    for (const key of ['name', 'abbreviation'])
      expect(new Set(names.map((name) => name[key])).size).toBe(labels.length)
  })
  await fc.assert(property, { seed: 1, numRuns: 200 })
})
