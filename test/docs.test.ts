import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { ROOT } from './support/service.js'

const read = (path) => readFileSync(join(ROOT, path), 'utf8')
const manual = readdirSync(join(ROOT, 'docs')).filter((name) => name.endsWith('.md'))
const pages = ['README.md', 'CONTRIBUTING.md', ...manual.map((name) => `docs/${name}`)]
const matches = (pattern) =>
  pages.flatMap((page) => [...read(page).matchAll(pattern)].map((match) => [page, ...match.slice(1)]))

test.for(matches(/<!-- (examples\/\S+) -->\s*```\w*\n(.*?)```/gs))('%s shows %s as it is', ([, example, code]) => {
  expect(code).toBe(read(example))
})

test('every link between pages leads somewhere', () => {
  const links = matches(/\]\((?!https?:|#)([^)#]+)/g)
  expect(links.length).toBeGreaterThan(0)
  expect(links.filter(([page, target]) => !existsSync(join(ROOT, dirname(page), target)))).toEqual([])
})

test("the README's table lists every page", () => {
  expect(manual.filter((name) => !read('README.md').includes(`(docs/${name})`))).toEqual([])
})
