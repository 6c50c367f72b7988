import { expect, test } from 'vitest'
import { captures, read, SOURCES } from './sources.js'

const DECLARATION = /^(?:export )?(?:declare )?(?:abstract )?(?:interface|type|class) ([A-Z]\w*)/gm

test('no type, interface or class name is declared twice in src/', () => {
  const files = new Map<string, string[]>()
  for (const path of SOURCES) {
    for (const name of captures(read(path), DECLARATION)) files.set(name, [...(files.get(name) ?? []), path])
  }
  expect(files.get('Lifecycle')).toHaveLength(1)
  expect(Object.fromEntries([...files].filter(([, paths]) => paths.length > 1))).toEqual({})
})
