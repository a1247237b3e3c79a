"""What people open: each student's feedback and notebook, and the class page."""
