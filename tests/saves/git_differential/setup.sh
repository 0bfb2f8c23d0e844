# shellcheck shell=bash
# Makes the repository that each sequence starts from, in the current directory.
set -e
commit() { git add -A; git commit -qm "$1"; }
branch() { git switch -qc "$1" main; }
rm -rf .git ./* .gitignore
git init -q --template=
mkdir -p .git/info .git/hooks src/dir src/many locked
printf '/%s\n' .kaiza docs tree > .git/info/exclude
git config maintenance.auto false
git config protocol.file.allow always

git init -q --template= "$DIR/sub"
(cd "$DIR/sub"; echo one > s.txt; commit One; echo two | tee -a s.txt > t.txt; commit Two)
git -c protocol.file.allow=always submodule -q add "$DIR/sub" src/sub
git -C src/sub config maintenance.auto false
git -C src/sub switch -q --detach HEAD~

for name in src/{a,b,c}.txt src/dir/{x,y}.txt src/many/{1,2,3,4}.md src/shape locked/a.txt; do
    seq -f "$name %g" 9 > "$name"
done
seq -f '// %g' 9 > src/code.rs
ln -s a.txt src/link
commit First
echo more >> src/c.txt; commit Second

# `left` and `right` conflict.
branch left
sed -i '1s/$/ left/' src/a.txt src/many/*; commit 'Left 1'
echo left > src/left.txt; git rm -q src/dir/y.txt; commit 'Left 2'

branch right
sed -i '1s/$/ right/' src/a.txt; sed -i '5s/$/ right/' src/b.txt src/many/*; commit 'Right 1'
git mv src/dir src/renamed; git -C src/sub switch -q --detach main; commit 'Right 2'
git -C src/sub switch -q --detach HEAD~

# Files, directories and links take each other's places.
branch shapes
rm -r src/shape src/dir; mkdir src/shape; echo in > src/shape/in.txt; echo file > src/dir
commit 'Shapes 1'
rm src/link src/many/4.md; echo file > src/link; ln -s 1.md src/many/4.md; chmod +x src/b.txt
commit 'Shapes 2'

# In these two the first commit is harmless, and a narrow scope or a rule refuses the second.
branch wide
sed -i '3s/$/ wide/' src/c.txt; commit 'Wide 1'
sed -i '3s/$/ wide/' locked/a.txt src/b.txt; echo wide > locked/wide.txt; commit 'Wide 2'

branch stub
sed -i '7s/$/ stub/' src/c.txt; commit 'Stub 1'
sed -i '5s/.*/\/\/ TODO: finish/' src/code.rs; sed -i '7s/$/ stub/' src/{a.txt,many/*}; commit 'Stub 2'

git switch -q main
sed -i '3s/$/ main/' src/a.txt; commit Third
git worktree add -q --detach tree

# The remote is where a run can read it, and is one commit ahead.
git clone -q --bare --template= . .git/origin.git
git remote add origin "$PWD/.git/origin.git"
git fetch -q
git clone -q .git/origin.git "$DIR/mate"
(cd "$DIR/mate"; sed -i '1s/$/ mate/' src/c.txt src/code.rs; commit Mate; git push -q)

cat > .git/hooks/pre-commit <<'END'
#!/bin/sh
# Formats the files that are being committed, and adds them again.
for file in $(git diff --cached --name-only --diff-filter=AM -- 'src/*.txt'); do
    sed -i 's/ *$//' "$file" && git add "$file"
done
END

cat > .git/interrupt <<END
#!/bin/sh
# Does as Ctrl-C, if this is the call that INTERRUPT_AT names.
[ "\$INTERRUPT_AT" ] || exit 0
echo >> $PWD/.git/calls
[ "\$(wc -l < $PWD/.git/calls)" = "\$INTERRUPT_AT" ] || exit 0
echo interrupting git >&2
kill -INT 0
END
cat > .git/hooks/reference-transaction <<END
#!/bin/bash
# Lets another git work between the making of a stash and the reset that follows.
if [[ \$AFTER_STASH && \$1 = committed ]] && grep -q refs/stash; then
    env -u AFTER_STASH bash -c "\$AFTER_STASH"
fi
exec $PWD/.git/interrupt
END
chmod +x .git/interrupt .git/hooks/*
# Files with a filter are never given to checkout workers, so some have none.
echo '*.txt filter=interrupt' > .git/info/attributes
git config filter.interrupt.smudge "$PWD/.git/interrupt; cat"
